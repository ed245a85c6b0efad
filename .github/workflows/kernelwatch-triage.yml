name: Kernelwatch triage

on:
  workflow_dispatch:
    inputs:
      commit:
        description: The commit that the issue names
        required: true
      action:
        description: Accept the regression, call it noise, or open it again
        type: choice
        options: [accept, noise, reopen]
      bench:
        description: Only these cases (a name or a regular expression)
      note:
        description: Why

permissions: {}

# Its own group for each run, since GitHub would drop a decision that waits behind two others.
concurrency:
  group: kernelwatch-triage-${{ github.run_id }}

jobs:
  decide:
    name: Decide
    if: github.ref == 'refs/heads/main'
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write # to push the results branch
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 0
          submodules: recursive
          persist-credentials: true # to push
      - uses: ./.github/actions/kernelwatch
        with:
          role: publish
      - name: Store the decision with the results
        env:
          ACTION: ${{ inputs.action }}
          BENCH: ${{ inputs.bench }}
          COMMIT: ${{ inputs.commit }}
          NOTE: ${{ inputs.note }}
        run: |
          kernelwatch results fetch
          kernelwatch triage "$COMMIT" "$ACTION" ${BENCH:+"--bench=$BENCH"} --note="$NOTE"
          kernelwatch results store

  report:
    name: Report
    needs: decide
    permissions:
      contents: write # to push the commit that names the deployment
      id-token: write # to prove to Pages where the site comes from
      issues: write # to open, update and close them
      pages: write # to publish the site
    uses: ./.github/workflows/kernelwatch-report.yml
    with:
      caller: triage
