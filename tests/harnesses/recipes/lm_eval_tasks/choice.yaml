task: choice
dataset_path: json
dataset_kwargs: { data_files: { test: lm_eval_tasks/questions.jsonl } }
test_split: test
doc_to_text: "Q: {{question}}\nA:"
doc_to_choice: choices
doc_to_target: label
output_type: multiple_choice
metric_list:
  - { metric: acc, aggregation: mean, higher_is_better: true }
  - { metric: acc_norm, aggregation: mean, higher_is_better: true }
