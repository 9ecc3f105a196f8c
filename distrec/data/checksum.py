"""A CRC-32 that is taken in pieces, which need not wait for each other."""

import zlib
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

_POLYNOMIAL, _ONE = 0xEDB88320, 1 << 31  # the highest bit is the lowest power


class Checksum(NamedTuple):
    crc: int = 0
    size: int = 0  # bytes

    @classmethod
    def of(cls, array: NDArray) -> Self:
        return cls(zlib.crc32(np.ascontiguousarray(array).data), array.nbytes)

    def followed_by(self, other: "Checksum") -> "Checksum":
        """crc(a b) = crc(a) x^bits(b) + crc(b), modulo the polynomial."""
        shifted, power = self.crc, _ONE >> 8
        for bit in range(other.size.bit_length()):
            shifted = _product(shifted, power) if other.size >> bit & 1 else shifted
            power = _product(power, power)
        return Checksum(shifted ^ other.crc, self.size + other.size)


def _product(a: int, b: int) -> int:
    product = 0
    for degree in range(32):
        product ^= b if a & _ONE >> degree else 0
        b = b >> 1 ^ _POLYNOMIAL * (b & 1)
    return product
