"""What it means that a person is erased.

- `records`: what a store keeps of an erasure, and how it tells from that whose job is erased.
- `fields`: what becomes of each field that can name the person.
"""
