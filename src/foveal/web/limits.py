"""The limits on what the server accepts."""

MAX_FILE_BYTES = 4 * 2**30
MAX_JSON_BYTES = 32 * 2**20
MAX_FILES_PER_RUN = 20_000
MAX_WAITING_RUNS = 64
MAX_RUNS = 10_000
MAX_NAME_LENGTH = 100  # of a run or a model
DISK_RESERVE_BYTES = 2**30  # is left free, for results and for other programs
