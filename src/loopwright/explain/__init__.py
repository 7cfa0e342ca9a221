"""From the facts that the checker raises to errors that users can read. Nothing here is trusted:
it runs only once a step has been refused."""
