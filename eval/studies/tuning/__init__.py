"""Does teaching a VLM the belief make it act on it?"""
