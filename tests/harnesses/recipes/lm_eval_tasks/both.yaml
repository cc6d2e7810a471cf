group: both
task: [free, choice]
