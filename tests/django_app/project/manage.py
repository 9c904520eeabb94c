import multiprocessing
import os
import sys

import django
from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ["DJANGO_SETTINGS_MODULE"] = "shop.settings"
    if django.VERSION < (6, 0):  # Its --parallel does not know Python's default, which is forkserver.
        multiprocessing.set_start_method("spawn")
    execute_from_command_line(sys.argv)
