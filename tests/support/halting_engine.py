"""The stand-in engine of endpoint.py, which halts after some requests until a file exists. So a test knows exactly
what is in flight."""

import itertools
import os
import sys
import time

import endpoint


def main(port, journal, name, requests, gate):
    count, add_up = itertools.count(), endpoint.add_up

    def add_up_until_halted(request):
        if next(count) >= int(requests):
            while not os.path.exists(gate):
                time.sleep(0.05)
        return add_up(request)

    endpoint.add_up = add_up_until_halted
    endpoint._serve_as_engine(port, journal, name)


if __name__ == "__main__":
    main(*sys.argv[1:])
