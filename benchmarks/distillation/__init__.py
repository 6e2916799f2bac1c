"""The accuracy and speed of distilled students, beside their teachers and the `default` recipe."""
