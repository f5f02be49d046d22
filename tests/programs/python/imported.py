table = bytearray(5_000_000)
