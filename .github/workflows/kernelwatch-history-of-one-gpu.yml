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

permissions: {}

jobs:
  measure:
    name: Measure
    runs-on: [self-hosted, "${{ inputs.gpu }}"]
    timeout-minutes: 360
    permissions:
      contents: read
    outputs:
      artifact: ${{ steps.upload.outputs.artifact-id }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 0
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
        run: kernelwatch catch-up --strict --minutes="$MINUTES" --markdown "$GITHUB_STEP_SUMMARY"
      - name: Pack the new results, even after a failure or a cancellation
        id: pack
        if: always() && steps.fetch.outcome == 'success'
        run: kernelwatch results pack "$RUNNER_TEMP/results.zip"
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7
        id: upload
        if: always() && steps.pack.outcome == 'success'
        with:
          name: results-${{ inputs.gpu }}
          path: ${{ runner.temp }}/results.zip
          overwrite: true

  store:
    name: Store
    needs: measure
    if: always() && needs.measure.outputs.artifact != ''
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write # to push the results branch
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: true # to push
      - uses: ./.github/actions/kernelwatch
        with:
          role: publish
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: results-${{ inputs.gpu }}
          path: ${{ runner.temp }}/measured
      - name: Add them to the results branch
        run: kernelwatch results store "$RUNNER_TEMP/measured/results.zip"

  # Also when nothing was stored, so that the site shows an outage as stale results.
  publish:
    name: Publish
    needs: store
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    # A pending job may be dropped: the one in its place publishes the same branch, later.
    concurrency:
      group: pages
    permissions:
      contents: read
      id-token: write # to prove to Pages where the site comes from
      pages: write # to publish the site
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          ref: main # as it is now, since another GPU may have measured newer commits
          fetch-depth: 0
          persist-credentials: true # read-only, to fetch the results of a private repository
      - uses: ./.github/actions/kernelwatch
        with:
          role: publish
      - name: Build the site
        run: kernelwatch results fetch && asv publish
      - uses: actions/upload-pages-artifact@fc324d3547104276b827a68afc52ff2a11cc49c9 # v5.0.0
        with:
          name: site-${{ inputs.gpu }}-${{ github.run_attempt }}
          path: .asv/html
      - uses: actions/deploy-pages@cd2ce8fcbc39b97be8ca5fce6e763baed58fa128 # v5.0.0
        id: deploy
        with:
          artifact_name: site-${{ inputs.gpu }}-${{ github.run_attempt }}
