# A pull request can edit this file. kernelwatch's docs/ci.md lists the settings that it
# cannot edit.
name: Kernelwatch gate

on:
  pull_request:
  merge_group:

permissions: {}

concurrency:
  group: kernelwatch-gate-${{ github.event.pull_request.number || github.sha }}
  cancel-in-progress: true

jobs:
  # An approval is for one run, and a run is for one commit.
  approve:
    name: Approve a fork's commit
    if: >-
      github.event_name == 'pull_request'
      && github.event.pull_request.head.repo.full_name != github.repository
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    environment: gpu-for-forks
    permissions:
      actions: read # to read this run's approvals
    steps:
      - name: Refuse if the environment has no required reviewers
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh api "repos/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID/approvals" \
            --jq 'any(.[]; .state == "approved")' | grep --line-regexp true

  measure:
    name: ${{ matrix.gpu }}
    needs: approve
    if: >-
      !cancelled() && (needs.approve.result == 'success' || github.event_name == 'merge_group'
      || github.event.pull_request.head.repo.full_name == github.repository)
    strategy:
      fail-fast: false
      matrix:
        gpu: [h100] # runner labels, as in kernelwatch-history.yml
    runs-on: [self-hosted, "${{ matrix.gpu }}"]
    timeout-minutes: 60
    permissions:
      contents: read
    env:
      GPU: ${{ matrix.gpu }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          ref: ${{ github.sha }} # this run's merge commit, wherever the branch has moved since
          fetch-depth: 0
          submodules: recursive
          persist-credentials: false
      - uses: ./.github/actions/kernelwatch
        id: set-up
        with:
          role: measure
          base: ${{ github.event.merge_group.base_sha || 'HEAD^1' }}
      - name: Check the runner
        run: kernelwatch doctor --strict
      # What would land, against where it would land: the branch's own tip may be behind main.
      # A merge queue that rebases adds several commits, so it names its base itself.
      - name: Compare the merge with its first parent
        id: gate
        env:
          QUEUE_BASE: ${{ github.event.merge_group.base_sha }}
          PYTHON_BEFORE: ${{ steps.set-up.outputs.python-before }} # if the change edits a pin
        run: |
          kernelwatch gate "${QUEUE_BASE:-HEAD^1}" HEAD \
            ${PYTHON_BEFORE:+--python-before "$PYTHON_BEFORE"} \
            --markdown "$RUNNER_TEMP/gate/$GPU.md" --json "$RUNNER_TEMP/gate/$GPU.json"
      - name: Write the job summary
        if: ${{ !cancelled() && steps.gate.outcome != 'skipped' }}
        run: cat "$RUNNER_TEMP/gate/$GPU.md" >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7
        if: ${{ !cancelled() && steps.gate.outcome != 'skipped' }}
        with:
          name: gate-${{ matrix.gpu }}
          path: ${{ runner.temp }}/gate
          overwrite: true

  # The check to require. A skipped job would count as passed, so this one always runs.
  verdict:
    name: Performance
    needs: measure
    if: always()
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    steps:
      - name: Pass if every GPU did
        env:
          RESULT: ${{ needs.measure.result }}
        run: test "$RESULT" = success
