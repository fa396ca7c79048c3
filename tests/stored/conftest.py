# It imports an earlier release, so the doctest collector must not import it.
collect_ignore = ["generate_format1.py"]
