name: Kernelwatch history of one GPU

on:
  workflow_call:
    inputs:
      gpu:
        description: The runner's label
        type: string
        required: true
      minutes:
        description: The time budget
        type: string
        required: true
      shards:
        description: How many runners share the commits
        type: string
        required: true

permissions: {}

jobs:
  divide:
    name: Divide
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    outputs:
      shards: ${{ steps.list.outputs.shards }}
    steps:
      - name: List the shards
        id: list
        env:
          SHARDS: ${{ inputs.shards }}
        run: |
          [[ $SHARDS =~ ^[1-9][0-9]?$ ]] || { echo "The shards must be from 1 to 99."; exit 1; }
          echo "shards=[$(seq --separator=, "$SHARDS")]" >> "$GITHUB_OUTPUT"

  measure:
    name: Measure
    needs: divide
    strategy:
      fail-fast: false
      matrix:
        shard: ${{ fromJSON(needs.divide.outputs.shards) }}
    runs-on: [self-hosted, "${{ inputs.gpu }}"]
    timeout-minutes: 360
    permissions:
      contents: read
    env:
      SHARD: ${{ matrix.shard }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 0
          submodules: recursive
          persist-credentials: true # read-only, to fetch the results of a private repository
      - uses: ./.github/actions/kernelwatch
        with:
          role: measure
      - name: Fetch the results so far
        id: fetch
        run: kernelwatch results fetch
      - name: Measure the commits that have no result
        env:
          MINUTES: ${{ inputs.minutes }}
          SHARDS: ${{ inputs.shards }}
        run: |
          kernelwatch catch-up --strict --minutes="$MINUTES" --shard="$SHARD/$SHARDS" \
            --markdown "$GITHUB_STEP_SUMMARY"
      - name: Pack the new results, even after a failure or a cancellation
        id: pack
        if: always() && steps.fetch.outcome == 'success'
        run: kernelwatch results pack "$RUNNER_TEMP/results-$SHARD.zip"
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7
        if: always() && steps.pack.outcome == 'success'
        with:
          name: results-${{ inputs.gpu }}-shard-${{ matrix.shard }}
          path: ${{ runner.temp }}/results-${{ matrix.shard }}.zip
          overwrite: true

  store:
    name: Store
    needs: measure
    if: always() && needs.measure.result != 'skipped'
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write # to push the results branch
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          submodules: recursive
          persist-credentials: true # to push
      - uses: ./.github/actions/kernelwatch
        with:
          role: publish
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: results-${{ inputs.gpu }}-shard-*
          merge-multiple: true
          path: ${{ runner.temp }}/measured
      - name: Add them to the results branch, each whatever becomes of the others
        run: |
          shopt -s nullglob
          status=0
          for archive in "$RUNNER_TEMP"/measured/*.zip; do
            kernelwatch results store "$archive" || status=1
          done
          exit "$status"

  # Also after a failure: a case that fails is a regression too.
  report:
    name: Report
    needs: store
    if: ${{ !cancelled() }}
    permissions:
      contents: write # to push the commit that names the deployment
      id-token: write # to prove to Pages where the site comes from
      issues: write # to open, update and close them
      pages: write # to publish the site
    uses: ./.github/workflows/kernelwatch-report.yml
    with:
      caller: gpu-${{ inputs.gpu }}
