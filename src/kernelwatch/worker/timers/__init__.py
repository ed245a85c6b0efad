"""The ways to time a case. The first that suits a case measures it."""
