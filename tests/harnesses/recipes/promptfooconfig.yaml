description: greetings
prompts:
  - "Say {{word}}"
  - "{{word}}!"
providers:
  - echo
defaultTest:
  metadata:
    suite: small
tests:
  - vars: { word: hello }
    assert:
      - { type: contains, value: Say, metric: polite }
      - { type: icontains, value: HELLO }
  - vars: { word: bye }
    assert:
      - type: llm-rubric
        value: Is a farewell
        provider: file://grader.js
  - vars: { word: unchecked }
  - vars: { word: broken }
    provider: file://broken.js
