"""Sentences, made from data when somebody reads it. They are plain text: whoever shows them escapes them."""
