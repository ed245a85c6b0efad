"""`kernelwatch gate`: measures two commits in alternation until each case has a verdict."""
