name: Kernelwatch history

on:
  push:
    branches: [main]
  schedule:
    - cron: "23 2 * * *"
  workflow_dispatch:
    inputs:
      minutes:
        description: Time budget in minutes, under 300
        default: "60"
      shards:
        description: How many runners of each GPU model share the commits

permissions: {}

jobs:
  # A pipeline for each GPU, so that one that is offline holds back no other's results.
  history:
    name: ${{ matrix.gpu }}
    if: github.ref == 'refs/heads/main'
    strategy:
      fail-fast: false
      matrix:
        gpu: [h100] # runner labels, as in kernelwatch-gate.yml
    # GitHub drops all but the newest pending run. That one measures the others' commits too.
    concurrency:
      group: kernelwatch-history-${{ matrix.gpu }}
    # The most that any job of the pipeline gets. The one on the GPU can only read.
    permissions:
      contents: write # to push the results branch
      id-token: write # to prove to Pages where the site comes from
      issues: write # to open, update and close them
      pages: write # to publish the site
    uses: ./.github/workflows/kernelwatch-history-of-one-gpu.yml
    with:
      gpu: ${{ matrix.gpu }}
      minutes: ${{ inputs.minutes || '60' }}
      shards: ${{ inputs.shards || vars.KERNELWATCH_SHARDS || '1' }}

  # It waits for no GPU: a job for a runner that is down stays queued for a day.
  watch:
    name: Watch
    if: github.event_name == 'schedule'
    permissions:
      contents: write # to push the commit that names the deployment
      id-token: write # to prove to Pages where the site comes from
      issues: write # to open, update and close them
      pages: write # to publish the site
    uses: ./.github/workflows/kernelwatch-report.yml
    with:
      caller: watch
