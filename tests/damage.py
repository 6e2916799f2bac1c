"""Ways in which stored files get damaged. Each function takes a file's path."""


def zero_second_half(path):
    content = path.read_bytes()
    middle = len(content) // 2
    path.write_bytes(content[:middle].ljust(len(content), b"\0"))


def flip_one_bit(path):
    """In a JSON file that ends in a checksum, and in a safetensors file, the result still parses."""
    content = bytearray(path.read_bytes())
    content[-3] ^= 1
    path.write_bytes(content)


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:-9])


def delete_file(path):
    path.unlink()
