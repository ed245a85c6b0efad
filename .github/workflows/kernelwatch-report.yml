name: Kernelwatch report

# From the results branch to the issues and the site. It needs no GPU.
on:
  workflow_call:
    inputs:
      caller:
        description: Tells the artifacts of one run apart
        type: string
        required: true
  workflow_dispatch:

permissions: {}

jobs:
  alert:
    name: Alert
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    # Two at once could open one issue twice. A pending one may be dropped for a later one.
    concurrency:
      group: kernelwatch-alert
    permissions:
      contents: read
      issues: write # to open, update and close them
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          ref: main # as it is now, since another GPU may have measured newer commits
          fetch-depth: 0
          submodules: recursive
          persist-credentials: true # read-only, to fetch the results of a private repository
      - uses: ./.github/actions/kernelwatch
        with:
          role: publish
      - name: Bring the issues up to date
        env:
          GITHUB_TOKEN: ${{ github.token }}
          KERNELWATCH_SITE_URL: ${{ vars.KERNELWATCH_SITE_URL }}
        run: kernelwatch results fetch && kernelwatch alert

  # Only once it is asked for, since it replaces whatever Pages serves now.
  publish:
    name: Publish
    if: vars.KERNELWATCH_SITE_URL != ''
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    # A pending job may be dropped: the one in its place publishes the same branch, later.
    concurrency:
      group: pages
    permissions:
      contents: write # to push the commit that names the deployment
      id-token: write # to prove to Pages where the site comes from
      pages: write # to publish the site
    environment:
      name: github-pages
      url: ${{ vars.KERNELWATCH_SITE_URL }}
    env:
      KERNELWATCH_SITE_URL: ${{ vars.KERNELWATCH_SITE_URL }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          ref: main # as it is now, since another GPU may have measured newer commits
          fetch-depth: 0
          submodules: recursive
          persist-credentials: true # to push
      - uses: ./.github/actions/kernelwatch
        with:
          role: publish
      - name: Build the site
        run: kernelwatch results fetch && asv publish
      - uses: actions/upload-pages-artifact@fc324d3547104276b827a68afc52ff2a11cc49c9 # v5.0.0
        id: upload
        with:
          name: site-${{ inputs.caller }}-${{ github.run_attempt }}
          path: .asv/html
      - name: Deploy it
        env:
          ARTIFACT: ${{ steps.upload.outputs.artifact_id }}
          GITHUB_TOKEN: ${{ github.token }}
          KERNELWATCH_SITE_IS_PUBLIC: ${{ vars.KERNELWATCH_SITE_IS_PUBLIC }}
        # With exec, the script itself gets the signal when the job is cancelled.
        run: exec python "$GITHUB_WORKSPACE/.github/actions/kernelwatch/deploy_site.py" "$ARTIFACT"
