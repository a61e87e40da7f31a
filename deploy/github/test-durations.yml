# Judges a run's test-results-* artifacts. The settings in .github/goodstream.toml say which runs
# fail, and which are saved, published and charted. It runs none of the project's code, since it
# may write.
name: Test durations

on:
  workflow_call:
    inputs:
      shard_count:
        description: How many shards each flavor has.
        type: number
        required: true
      use_cloud:
        description: Whether this run can sign in to Google Cloud.
        type: boolean
        default: false

defaults:
  run:
    shell: bash

jobs:
  gate:
    name: Gate
    runs-on: ubuntu-latest
    permissions:
      contents: write
      id-token: write
      pull-requests: write
    # Runs that write to gh-pages take turns.
    concurrency: test-durations-${{ startsWith(github.ref, 'refs/heads/') && github.ref || github.run_id }}
    env:
      SHARD_COUNT: ${{ inputs.shard_count }}
      BASELINE_FILE: dev/bench/per_test_baseline.json
    steps:
      # Not a sparse checkout, in which the dashboard's action could not add its file.
      - name: Fetch the settings
        uses: actions/checkout@v5

      - name: Fetch the baseline from gh-pages
        uses: actions/checkout@v5
        with:
          ref: gh-pages
          path: pages

      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"

      - name: Install goodstream
        run: pip install --requirement .github/goodstream-requirement.txt

      - name: Download the reports
        uses: actions/download-artifact@v5
        with:
          pattern: test-results-*-${{ github.run_id }}
          merge-multiple: true
          path: test-results

      - name: Sign in to Google Cloud
        id: auth
        if: inputs.use_cloud
        uses: google-github-actions/auth@v3
        with:
          workload_identity_provider: ${{ vars.GOODSTREAM_IDENTITY_PROVIDER }}
          service_account: ${{ vars.GOODSTREAM_SERVICE_ACCOUNT }}

      # The gate reads the event itself, to decide whether to fail and whether to save.
      - name: Gate
        id: gate
        env:
          BUCKET: ${{ inputs.use_cloud && vars.GOODSTREAM_BUCKET || '' }}
        run: |
          mkdir -p "pages/$(dirname "$BASELINE_FILE")"
          goodstream gate test-results \
            --config .github/goodstream.toml \
            --expected-shards "$SHARD_COUNT" \
            --baseline "${BUCKET:-pages/$BASELINE_FILE}" \
            --save-baseline "pages/$BASELINE_FILE" \
            --output-benchmark benchmark-results.json

      - name: Publish to the pipeline
        if: ${{ !cancelled() && steps.gate.outputs.saved == 'true' && steps.auth.outcome == 'success' }}
        env:
          TOPIC: ${{ vars.GOODSTREAM_TOPIC }}
        run: |
          goodstream publish-tests test-results --destination "$TOPIC" \
            --config .github/goodstream.toml --expected-shards "$SHARD_COUNT"

      # With a bucket this is the copy that forks read. Without one it is the only baseline.
      - name: Push the baseline to gh-pages
        id: push
        if: ${{ !cancelled() && steps.gate.outputs.saved == 'true' }}
        working-directory: pages
        run: |
          git add --all
          if ! git diff --cached --quiet; then
            git -c user.name='github-actions[bot]' \
              -c user.email='41898282+github-actions[bot]@users.noreply.github.com' \
              commit --message 'Save the test durations of a run on main'
            git push origin HEAD:gh-pages
          fi

      # If no flavor is complete there are no totals, and the dashboard's action would fail.
      - name: Look for totals
        id: totals
        if: ${{ !cancelled() }}
        run: |
          if grep -qs '"value"' benchmark-results.json; then
            echo "found=true" >> "$GITHUB_OUTPUT"
          fi

      - name: Dashboard
        if: ${{ !cancelled() && steps.totals.outputs.found == 'true' }}
        continue-on-error: true
        uses: benchmark-action/github-action-benchmark@v1
        with:
          # The chart's key: keep the name that your existing chart has.
          name: MaxText Test Execution Times
          tool: customSmallerIsBetter
          output-file-path: benchmark-results.json
          gh-pages-branch: gh-pages
          benchmark-data-dir-path: dev/bench
          github-token: ${{ github.token }}
          auto-push: ${{ steps.gate.outputs.saved == 'true' }}
          alert-threshold: 120%
          # The totals include test counts, which must never fail a run.
          fail-on-alert: false
          # A fork's token cannot comment.
          comment-on-alert: >-
            ${{ github.event_name != 'pull_request' ||
            github.event.pull_request.head.repo.full_name == github.repository }}
