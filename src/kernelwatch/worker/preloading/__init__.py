"""The libraries that a fork server imports unasked, and what keeps that from changing a result.

A worker notes the libraries that it had to import. The server then imports them for later workers,
unless a fork could not inherit them. A worker that would have imported one of them differently,
after setting a variable or from another folder, notes that and ends. Its job is then done again.
"""
