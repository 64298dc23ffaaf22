name: Evaluation
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
env:
  # Where eval.toml is, from the repository's root.
  FOLDER: .
jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    defaults:
      run:
        working-directory: ${{ env.FOLDER }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install
        env:
          # Always a URL: the name is another project's on PyPI. Keep a URL that holds a token in the secret.
          OWED_SOURCE: ${{ secrets.OWED_SOURCE || vars.OWED_SOURCE || 'SOURCE' }}
        run: |
          if [[ "$OWED_SOURCE" != *://* ]]; then
            echo "::error::Set the repository variable OWED_SOURCE to a URL like git+https://host/team/owed.git"
            exit 2
          fi
          python -m pip install "owed @ $OWED_SOURCE"
      - name: Restore the answers that are already paid for
        uses: actions/cache/restore@v4
        with:
          path: ${{ env.FOLDER }}/runs/eval
          key: owed-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: owed-
      - name: Plan
        id: plan
        run: owed plan eval.toml --reinfer
      - name: Run
        # env:
        #   OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        run: owed run eval.toml --reinfer
      - name: Keep the answers
        if: ${{ always() && steps.plan.outcome == 'success' }}
        uses: actions/cache/save@v4
        with:
          path: ${{ env.FOLDER }}/runs/eval
          key: owed-${{ github.run_id }}-${{ github.run_attempt }}
      - name: Report
        if: ${{ !cancelled() && steps.plan.outcome == 'success' }}
        run: owed report eval.toml --html report.html --markdown >> "$GITHUB_STEP_SUMMARY"
      - name: Gate
        if: ${{ !cancelled() && steps.plan.outcome == 'success' }}
        run: owed gate eval.toml --baselines baselines.json --require-baselines --junit gate.xml
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() && steps.plan.outcome == 'success' }}
        with:
          name: report
          path: |
            ${{ env.FOLDER }}/report.html
            ${{ env.FOLDER }}/gate.xml
