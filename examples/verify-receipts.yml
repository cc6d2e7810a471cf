# A GitHub Actions workflow. Copy it to .github/workflows/, and set the repository variable EVALRECEIPTS to what pip
# should install, such as git+URL@COMMIT.
name: Verify receipts

on: [push, pull_request]

permissions:
  contents: read

jobs:
  verify:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install "$EVALRECEIPTS"
        env:
          EVALRECEIPTS: ${{ vars.EVALRECEIPTS }}
      # The keys come from a repository variable, since a pull request could add its own to a file.
      - run: |
          printf '%s\n' "$ALLOWED_SIGNERS" > "$RUNNER_TEMP/allowed_signers"
          receipts verify results --trust "$RUNNER_TEMP/allowed_signers" --require bodies
        env:
          ALLOWED_SIGNERS: ${{ vars.ALLOWED_SIGNERS }}
