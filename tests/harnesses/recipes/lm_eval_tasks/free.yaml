task: free
dataset_path: json
dataset_kwargs: { data_files: { test: lm_eval_tasks/questions.jsonl } }
test_split: test
doc_to_text: "Q: {{question}}\nA:"
doc_to_target: "{{answer}}"
output_type: generate_until
generation_kwargs: { until: ["\n"] }
repeats: 2
filter_list:
  - { name: whole, filter: [{ function: take_first }] }
  - { name: initial, filter: [{ function: regex, regex_pattern: "(l|4)" }, { function: take_first }] }
metric_list:
  - { metric: exact_match, aggregation: mean, higher_is_better: true }
  - { metric: bleu, aggregation: bleu, higher_is_better: true }
metadata: { version: 2.0 }
