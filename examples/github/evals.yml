# Copy to .github/workflows/. It needs baselines/main.json, and a requirements.txt that names
# pytest-llmeval's source with the extras that your cases use.
name: evals

on:
  pull_request:
    types: [opened, synchronize, reopened, labeled, unlabeled]
  # Pull requests start from the caches that this branch saves.
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: evals-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  gate:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # For the target branch's baseline.
          persist-credentials: false

      - uses: actions/setup-python@v5
        id: python
        with:
          python-version: "3.12"

      # Each cache is saved by a step of its own, so that a failed gate does not lose it.
      - name: Restore the llama.cpp build
        id: build
        uses: actions/cache/restore@v4
        with:
          path: ~/.cache/pip
          key: pip-${{ runner.os }}-${{ runner.arch }}-${{ steps.python.outputs.python-version }}-${{ hashFiles('requirements.txt') }}
          restore-keys: pip-${{ runner.os }}-${{ runner.arch }}-${{ steps.python.outputs.python-version }}-

      - name: Install
        run: python -m pip install -r requirements.txt
        env:
          # Not native: the next runner may have another CPU.
          CMAKE_ARGS: -DLLAVA_BUILD=OFF -DGGML_NATIVE=OFF

      - name: Save the llama.cpp build
        if: steps.build.outputs.cache-hit != 'true'
        uses: actions/cache/save@v4
        with:
          path: ~/.cache/pip
          key: ${{ steps.build.outputs.cache-primary-key }}

      - name: Restore the models
        id: models
        uses: actions/cache/restore@v4
        with:
          path: |
            ~/.cache/huggingface/hub
            ~/.cache/llmeval
          key: models-${{ hashFiles('llmeval.toml', 'pyproject.toml') }}
          restore-keys: models-

      - name: Fetch the models
        run: llmeval fetch

      - name: Save the models
        if: steps.models.outputs.cache-hit != 'true'
        uses: actions/cache/save@v4
        with:
          path: |
            ~/.cache/huggingface/hub
            ~/.cache/llmeval
          key: ${{ steps.models.outputs.cache-primary-key }}

      - name: Restore the replies
        id: replies
        uses: actions/cache/restore@v4
        with:
          path: .llmeval/cache
          key: replies-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: replies-

      - name: Gate on the committed baseline
        id: gate
        run: pytest cases/ --baseline main --llmeval-out=.llmeval/ci

      # A pull request can save its regression into its own baseline, but not into this one.
      # A maintainer accepts what this step reports by adding the label.
      - name: Compare with the target branch
        if: ${{ !cancelled() && steps.gate.outcome != 'skipped' && github.event_name == 'pull_request' }}
        continue-on-error: ${{ contains(github.event.pull_request.labels.*.name, 'accept-eval-changes') }}
        run: llmeval compare "git:origin/$BASE:main" .llmeval/ci --gate strict --out .llmeval/ci/target
        env:
          BASE: ${{ github.base_ref }}

      - name: Save the replies
        if: ${{ always() && steps.gate.outcome != 'skipped' }}
        uses: actions/cache/save@v4
        with:
          path: .llmeval/cache
          key: ${{ steps.replies.outputs.cache-primary-key }}

      - name: Keep the reports
        if: ${{ !cancelled() && steps.gate.outcome != 'skipped' }}
        uses: actions/upload-artifact@v4
        with:
          name: evals
          path: .llmeval/ci
          include-hidden-files: true
