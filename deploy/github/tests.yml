# Runs each flavor in shards that all split by one pinned durations file, then judges their times.
# Copy to .github/workflows/ with test-durations.yml. goodstream's docs/gate.md has the setup.
name: Tests

on:
  pull_request:
  merge_group:
  push:
    # Yours: the default branch.
    branches: [main, master]
  schedule:
    - cron: "17 */4 * * *"
  release:
    types: [published]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  coordinator:
    name: Pin the durations
    runs-on: ubuntu-latest
    permissions:
      contents: read
      id-token: write
    env:
      # Pull requests from forks and from Dependabot cannot sign in to Google Cloud.
      USE_CLOUD: >-
        ${{ vars.GOODSTREAM_BUCKET != '' && github.actor != 'dependabot[bot]' &&
        (github.event_name != 'pull_request' ||
        github.event.pull_request.head.repo.full_name == github.repository) }}
    outputs:
      pinned: ${{ steps.pin.outcome == 'success' }}
      use_cloud: ${{ steps.plan.outputs.use_cloud }}
      shard_count: ${{ steps.plan.outputs.shard_count }}
      shards: ${{ steps.plan.outputs.shards }}
    steps:
      - name: Number the shards
        id: plan
        env:
          SHARD_COUNT: 4
        run: |
          {
            echo "use_cloud=$USE_CLOUD"
            echo "shard_count=$SHARD_COUNT"
            echo "shards=[$(seq -s , "$SHARD_COUNT")]"
          } >> "$GITHUB_OUTPUT"

      # Any step from here on may fail: the shards are then told to split by count.
      - name: Fetch the baseline from gh-pages
        continue-on-error: true
        uses: actions/checkout@v5
        with:
          ref: gh-pages
          path: pages
          persist-credentials: false

      - name: Sign in to Google Cloud
        id: auth
        if: env.USE_CLOUD == 'true'
        continue-on-error: true
        uses: google-github-actions/auth@v3
        with:
          workload_identity_provider: ${{ vars.GOODSTREAM_IDENTITY_PROVIDER }}
          service_account: ${{ vars.GOODSTREAM_SERVICE_ACCOUNT }}

      - if: steps.auth.outcome == 'success'
        continue-on-error: true
        uses: google-github-actions/setup-gcloud@v3

      - name: Fetch the baselines from the bucket
        if: steps.auth.outcome == 'success'
        continue-on-error: true
        env:
          BUCKET: ${{ vars.GOODSTREAM_BUCKET }}
        run: mkdir bucket && gcloud storage cp "${BUCKET%/}/baselines/*.json" bucket/

      - name: Merge them
        id: merge
        continue-on-error: true
        shell: python
        run: |
          import json
          from pathlib import Path

          # The bucket's come last, and so win. A split needs no history, only the `::` entries.
          paths = [*Path().glob("pages/dev/bench/per_test_baseline.json"), *Path().glob("bucket/*.json")]
          entries = (entry for path in paths for entry in json.loads(path.read_bytes()).items())
          seconds = {key: value for key, value in entries if "::" in key}
          if not seconds:
              raise SystemExit("There is no baseline yet, so the shards will split by count.")
          Path("durations.json").write_text(json.dumps(seconds))

      # GitHub allows re-runs for 30 days, and a shard that is run again needs the very same file.
      - name: Pin the file
        id: pin
        if: steps.merge.outcome == 'success'
        continue-on-error: true
        uses: actions/upload-artifact@v4
        with:
          name: test-durations
          path: durations.json
          if-no-files-found: error
          retention-days: 30
          overwrite: true

  shard:
    name: ${{ matrix.flavor }} ${{ matrix.shard }}/${{ needs.coordinator.outputs.shard_count }}
    needs: coordinator
    # Yours: the runners, the flavors with their markers, and the install step.
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        flavor: [tpu-unit, tpu-integration]
        shard: ${{ fromJSON(needs.coordinator.outputs.shards) }}
        include:
          - flavor: tpu-unit
            markers: not integration_test
            cut_classes: true
          - flavor: tpu-integration
            markers: integration_test
            cut_classes: false
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"

      # The plugin needs only pytest, so --no-deps leaves the project's own versions alone.
      - name: Install
        run: |
          pip install . pytest
          pip install --no-deps --requirement .github/goodstream-requirement.txt

      # Required: a shard that went on without the file would repeat some tests and miss others.
      - name: Download the pinned durations
        if: needs.coordinator.outputs.pinned == 'true'
        uses: actions/download-artifact@v5
        with:
          name: test-durations
          path: ${{ runner.temp }}

      - name: Test
        id: test
        env:
          FLAVOR: ${{ matrix.flavor }}
          MARKERS: ${{ matrix.markers }}
          CUT_CLASSES: ${{ matrix.cut_classes }}
          SHARD: ${{ matrix.shard }}
          SHARD_COUNT: ${{ needs.coordinator.outputs.shard_count }}
          PINNED: ${{ needs.coordinator.outputs.pinned }}
        run: |
          options=(--goodstream-shard="$SHARD/$SHARD_COUNT" --goodstream-flavor="$FLAVOR")
          if [ "$PINNED" = true ]; then
            options+=(--goodstream-durations="$RUNNER_TEMP/durations.json")
          fi
          if [ "$CUT_CLASSES" = true ]; then
            options+=(--goodstream-cut-classes)
          fi
          # The runs that are saved all have the same tests, so that their totals can be compared.
          if [ "$GITHUB_EVENT_NAME" != schedule ] && [ "$GITHUB_EVENT_NAME" != push ]; then
            MARKERS="($MARKERS) and not scheduled_only"
          fi
          pytest -m "$MARKERS" "${options[@]}" --junitxml="test-results-$FLAVOR-$SHARD.xml"

      # A re-run overwrites this shard's report and no other.
      - name: Upload the report
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: test-results-${{ matrix.flavor }}-${{ matrix.shard }}-${{ github.run_id }}
          path: test-results-${{ matrix.flavor }}-${{ matrix.shard }}.xml
          retention-days: 30
          overwrite: true

  durations:
    name: Durations
    needs: [coordinator, shard]
    # After failed tests too: the passed ones still count.
    if: ${{ !cancelled() && needs.coordinator.result == 'success' }}
    permissions:
      contents: write
      id-token: write
      pull-requests: write
    uses: ./.github/workflows/test-durations.yml
    with:
      shard_count: ${{ fromJSON(needs.coordinator.outputs.shard_count) }}
      use_cloud: ${{ needs.coordinator.outputs.use_cloud == 'true' }}
