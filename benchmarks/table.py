"""Prints as one table the rows on standard input: case, seconds, error, CPU seconds, remarks."""

import sys


def in_units(*seconds: float) -> str:
    size = max(map(abs, seconds))
    scale, unit = (1e6, "us") if size < 0.01 else (1e3, "ms") if size < 10 else (1, "s")
    digits = 2 if size * scale < 2 else 1 if size * scale < 20 else 0
    return " +- ".join(f"{each * scale:.{digits}f}" for each in seconds) + f" {unit}"


if __name__ == "__main__":
    print(f"{'':<58}{'median +- error':>20}{'with all CPU':>14}  ours over theirs")
    for line in sys.stdin:
        if line.count("\t") != 4:
            print(line, end="", flush=True)
            continue
        case, median, error, cpu, remarks = line.rstrip("\n").split("\t")
        figure, total = in_units(float(median), float(error)), cpu and in_units(float(cpu))
        print(f"{case:<58}{figure:>20}{total:>14}  {remarks}".rstrip(), flush=True)
