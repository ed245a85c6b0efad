"""GPU performance tracking for asv. Its interface is the commands; every module is private."""
