"""Reads asv.conf.json and its "kernelwatch" section, without asv."""
