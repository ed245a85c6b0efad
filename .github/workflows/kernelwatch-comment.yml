name: Kernelwatch comment

# A fork's run has no token that can comment. This workflow has one, so it runs only the default
# branch's code, and takes nothing from that run but the text to post.
on: # zizmor: ignore[dangerous-triggers]
  workflow_run:
    workflows: [Kernelwatch gate]
    types: [completed]

permissions: {}

concurrency:
  group: kernelwatch-comment-${{ github.event.workflow_run.head_sha }}

jobs:
  comment:
    name: Comment
    if: >-
      github.event.workflow_run.event == 'pull_request'
      && contains(fromJSON('["success", "failure"]'), github.event.workflow_run.conclusion)
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      actions: read # to download the gate's reports
      contents: read
      pull-requests: write # to comment
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          submodules: recursive
          persist-credentials: false
      - uses: ./.github/actions/kernelwatch
        with:
          role: publish
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: gate-*
          merge-multiple: true
          path: ${{ runner.temp }}/reports
          run-id: ${{ github.event.workflow_run.id }}
          github-token: ${{ github.token }}
      - name: Post the reports, or update the comment
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: |
          mkdir -p "$RUNNER_TEMP/reports"
          kernelwatch comment "$RUNNER_TEMP/reports"
