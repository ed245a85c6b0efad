rules:
  # It asks for `uses: $/...`, which actionlint rejects.
  self-repository:
    disable: true
