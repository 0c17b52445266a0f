"""Providers' and frameworks' messages, read into ours and written from them."""
