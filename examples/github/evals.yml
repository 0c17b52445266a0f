# Copy to .github/workflows/. It needs baselines/ and recordings/ in the repository, and a
# requirements.txt that names pytest-llmeval's source with the extras that your cases use.
name: evals

on:
  pull_request:
    types: [opened, synchronize, reopened, labeled, unlabeled]
  # Pull requests start from the caches that this branch saves.
  push:
    branches: [main]
  # Recordings cannot show that a provider's model has changed. A live run does.
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: evals-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  gate:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    env:
      CALLS: ${{ (github.event_name == 'pull_request' || github.event_name == 'push') && 'replay' || 'live' }}
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0 # For the target branch's baseline.
          persist-credentials: false

      - uses: actions/setup-python@v7
        id: python
        with:
          python-version: "3.12"

      # Each cache is saved by a step of its own, so that a failed gate does not lose it.
      - name: Restore the llama.cpp build
        id: build
        uses: actions/cache/restore@v6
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
        uses: actions/cache/save@v6
        with:
          path: ~/.cache/pip
          key: ${{ steps.build.outputs.cache-primary-key }}

      - name: Restore the models
        id: models
        uses: actions/cache/restore@v6
        with:
          path: |
            ~/.cache/huggingface/hub
            ~/.cache/llmeval
          key: models-${{ github.run_id }}
          restore-keys: models-

      - name: Restore the replies
        id: replies
        if: env.CALLS == 'replay'
        uses: actions/cache/restore@v6
        with:
          path: .llmeval/cache
          key: replies-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: replies-

      - name: Gate on the committed baseline
        id: gate
        run: pytest cases/ --llmeval-calls "$CALLS" --baseline main --llmeval-out=.llmeval/ci
        env: # Only a live run gets the keys. Name those that your application and judge use.
          OPENAI_API_KEY: ${{ env.CALLS == 'live' && secrets.OPENAI_API_KEY || '' }}
          ANTHROPIC_API_KEY: ${{ env.CALLS == 'live' && secrets.ANTHROPIC_API_KEY || '' }}

      # A pull request can save its regression into its own baseline, but not into this one.
      # A maintainer accepts what this step reports by adding the label.
      - name: Compare with the target branch
        if: ${{ !cancelled() && steps.gate.outcome != 'skipped' && github.event_name == 'pull_request' }}
        continue-on-error: ${{ contains(github.event.pull_request.labels.*.name, 'accept-eval-changes') }}
        run: >-
          llmeval compare "git:origin/$BASE:main" .llmeval/ci --gate confirm --out .llmeval/ci/target
          --fail-on checks_changed --fail-on newly_xfailed
        env:
          BASE: ${{ github.base_ref }}

      # The run has fetched all that its cases need, such as the model of correct and grounded.
      - name: Name the models
        id: fetched
        if: ${{ !cancelled() && steps.gate.outcome != 'skipped' }}
        run: |
          files=$(find ~/.cache/huggingface/hub ~/.cache/llmeval -type f -size +1M 2>/dev/null | sort)
          [ -z "$files" ] || echo "key=models-$(sha256sum <<<"$files" | cut -c1-16)" >>"$GITHUB_OUTPUT"

      - name: Save the models
        if: ${{ !cancelled() && steps.fetched.outputs.key && steps.fetched.outputs.key != steps.models.outputs.cache-matched-key }}
        uses: actions/cache/save@v6
        with:
          path: |
            ~/.cache/huggingface/hub
            ~/.cache/llmeval
          key: ${{ steps.fetched.outputs.key }}

      - name: Save the replies
        if: ${{ always() && steps.gate.outcome != 'skipped' && env.CALLS == 'replay' }}
        uses: actions/cache/save@v6
        with:
          path: .llmeval/cache
          key: ${{ steps.replies.outputs.cache-primary-key }}

      - name: Keep the reports
        if: ${{ !cancelled() && steps.gate.outcome != 'skipped' }}
        uses: actions/upload-artifact@v7
        with:
          name: evals
          path: .llmeval/ci
          include-hidden-files: true

  # Keeps one comment on the pull request. Only this job may write, and it runs none of its code.
  comment:
    needs: gate
    if: ${{ !cancelled() && github.event.pull_request.head.repo.full_name == github.repository }}
    runs-on: ubuntu-24.04
    permissions:
      pull-requests: write
    steps:
      - uses: actions/download-artifact@v8
        continue-on-error: true # The gate may have failed before it wrote any.
        with:
          name: evals

      - name: Write or update the comment
        run: |
          mark='<!-- llmeval -->'
          report=target/report.md
          [ -f "$report" ] || report=report.md
          {
            printf '%s\n**Evals: %s.** [The full report](%s)\n\n' "$mark" "$RESULT" "$RUN"
            # Whole lines, within GitHub's limit for a comment.
            [ ! -f "$report" ] || LC_ALL=C awk '(size += length + 1) < 60000' "$report"
          } >comment.md
          ours=".[] | select(.user.type == \"Bot\" and (.body | startswith(\"$mark\"))) | .id"
          ids=$(gh api --paginate "$API/$NUMBER/comments" --jq "$ours")
          if [ -n "$ids" ]; then
            gh api --silent --method PATCH "$API/comments/${ids%%$'\n'*}" --field body=@comment.md
          else
            gh api --silent --method POST "$API/$NUMBER/comments" --field body=@comment.md
          fi
        env:
          GH_TOKEN: ${{ github.token }}
          API: repos/${{ github.repository }}/issues
          NUMBER: ${{ github.event.pull_request.number }}
          RESULT: ${{ needs.gate.result }}
          RUN: ${{ github.server_url }}/${{ github.repository }}/actions/runs/${{ github.run_id }}
