name: Set up kernelwatch
description: Puts kernelwatch and asv on the PATH.
inputs:
  role:
    description: '"measure" for all of requirements.txt, "publish" for no torch at all.'
    required: true
  base:
    description: A commit to compare with. If it has other pins, they are installed too.
    default: ""
outputs:
  python-before:
    description: The interpreter that has the pins of "base", if those differ.
    value: ${{ steps.install.outputs.python-before }}
runs:
  using: composite
  steps:
    - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
      with:
        python-version: "3.12"
    - id: install
      shell: bash
      env:
        ROLE: ${{ inputs.role }}
        BASE: ${{ inputs.base }}
        RESULTS: .asv/results
      run: python "$GITHUB_ACTION_PATH/set_up.py" "$ROLE" "$RESULTS" "$BASE"
