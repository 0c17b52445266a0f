"""What depends on the operating system. No other code may make a call that only POSIX has."""

from pytest_llmeval.system.alarms import TimeIsUp, can_interrupt, time_limit, within_cpu_time
from pytest_llmeval.system.cores import THREAD_MANNERS, usable_cores
from pytest_llmeval.system.files import make_ignored_folder, models_folder, write_atomically
from pytest_llmeval.system.locks import exclusive, folder_locked, lock, unlock

__all__ = [
    "THREAD_MANNERS",
    "TimeIsUp",
    "can_interrupt",
    "exclusive",
    "folder_locked",
    "lock",
    "make_ignored_folder",
    "models_folder",
    "time_limit",
    "unlock",
    "usable_cores",
    "within_cpu_time",
    "write_atomically",
]
