"""Which addresses the server may connect to on a user's word."""

import asyncio
import socket
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

import httpx

from artifacts_server.errors import InvalidInput, Unavailable

Networks = Sequence[IPv4Network | IPv6Network]

_NAT64 = IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = IPv6Network("2000::/3")
# Older Pythons take most of this block for public.
_PROTOCOL_ASSIGNMENTS = IPv4Network("192.0.0.0/24")


def is_allowed(address: IPv4Address | IPv6Address, allowed: Networks) -> bool:
    """Says whether an address is public, or in one of the `allowed` networks."""
    if any(address in network for network in allowed):
        return True
    if isinstance(address, IPv4Address):
        return address.is_global and not address.is_multicast and address not in _PROTOCOL_ASSIGNMENTS
    # These forms reach the IPv4 address that they carry.
    carried = (
        IPv4Address(address.packed[-4:]) if address in _NAT64 else address.ipv4_mapped or address.sixtofour
    )
    return is_allowed(carried, allowed) if carried else address in _GLOBAL_UNICAST and address.is_global


def parse_url(text: str, schemes: Sequence[str]) -> httpx.URL:
    try:
        url = httpx.URL(text)
        if url.scheme in schemes and url.host and b"%" not in url.raw_host and 0 < (url.port or 1) < 65536:
            return url
    except (httpx.InvalidURL, ValueError):
        pass
    raise InvalidInput(f"Invalid url: it must be an {' or '.join(schemes)} URL", pointer="/url")


async def resolve(host: str, allowed: Networks, *, only_listed: bool = False) -> list[str]:
    """Resolves a host, and refuses it unless all of its addresses are allowed.

    Connect to these very addresses: the name may resolve differently the next time.
    `only_listed` is for git over plain HTTP, whose credentials and commits must not cross a public network.
    """
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise Unavailable(f"cannot find the host {host}") from None
    addresses = list(dict.fromkeys(str(each[4][0]) for each in found))
    if not all(is_allowed(ip_address(address), allowed) for address in addresses):
        raise InvalidInput(
            f"{host} is a loopback, private or link-local address, which the server's operator has not "
            "allowed (ARTIFACTS_ALLOW_NETWORKS)",
            pointer="/url",
        )
    if only_listed and not all(any(ip_address(each) in network for network in allowed) for each in addresses):
        raise InvalidInput(
            f"Invalid url: {host} needs https, since it is not in a network that the server's operator has "
            "listed (ARTIFACTS_ALLOW_NETWORKS)",
            pointer="/url",
        )
    return addresses
