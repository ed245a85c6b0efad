name: Set up kernelwatch
description: Puts kernelwatch and asv on the PATH.
inputs:
  role:
    description: '"measure" for all of requirements.txt, "publish" for no torch at all.'
    required: true
runs:
  using: composite
  steps:
    - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
      with:
        python-version: "3.12"
    - shell: bash
      env:
        ROLE: ${{ inputs.role }}
        RESULTS: .asv/results
      run: python "$GITHUB_ACTION_PATH/set_up.py" "$ROLE" "$RESULTS"
