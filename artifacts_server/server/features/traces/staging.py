"""Taking in spans: each is reduced, redacted and durable before its request is answered."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from cachetools import TTLCache

from artifacts_server.common.clock import now_ms
from artifacts_server.common.concurrency import in_thread
from artifacts_server.errors import InvalidInput, Refusal, TooLarge, Unavailable
from artifacts_server.server.features.forgetting.scrubbing import Scrubber
from artifacts_server.server.features.traces import destinations, trace_pieces
from artifacts_server.server.features.traces.trace_pieces import Piece
from artifacts_server.server.kernel.auth import credentials
from artifacts_server.server.kernel.auth.access import Address, Destination, Destinations
from artifacts_server.server.kernel.auth.grants import Grant, about_ref
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.change import Change
from artifacts_server.server.kernel.git.refs import DEFAULT_HEAD
from artifacts_server.server.kernel.redaction.redactor import Redactor
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.kernel.write.commit_point import CommitPoint
from artifacts_server.traces import assembly, conventions, spans
from artifacts_server.traces.spans import Exported, Span

MAX_SPANS = 50_000
MAX_REPOS = 100
# This is about what a piece's row and index entries take, apart from its spans.
ROW_BYTES = 400
TOKENS_THAT_FILL_A_NAMESPACE = 4
RECOUNT_SECONDS = 1
# Python's exporter gives up after ten seconds, which leaves room for several tries.
RETRY_SECONDS = 2


@dataclass
class Delivery:
    """One request's spans, and what its sender is to be told of them."""

    pieces: list[tuple[Piece, bytes]] = field(default_factory=list)
    agent_spans: dict[str, set[str]] = field(default_factory=dict)
    """The ids of the agents' spans, by trace."""
    named: dict[str, set[str]] = field(default_factory=dict)
    """The repos that each trace's runs will go to, as far as these spans tell."""
    refusals: Counter[str] = field(default_factory=Counter)
    first_refusal: Refusal | None = None
    dropped: int = 0
    late: int = 0
    lacks_content: bool = False
    not_offered: str = ""
    """Why its runs cannot be offered to the scope that it names."""

    def refuse(self, refusal: Refusal, count: int = 1) -> None:
        self.first_refusal = self.first_refusal or refusal
        self.refusals[str(refusal)] += count


class Staging:
    def __init__(
        self,
        catalog: Catalog,
        found: Destinations,
        commit_point: CommitPoint,
        redactor: Redactor,
        settings: Settings,
    ) -> None:
        self._catalog, self._destinations, self._redactor, self._settings = catalog, found, redactor, settings
        self._commit_point = commit_point
        self._used: TTLCache[str, Counter[str]] = TTLCache(10_000, RECOUNT_SECONDS)
        """The staged bytes by token, for each namespace. Other nodes' spans are seen at the next count."""
        self.counts: Counter[str] = Counter()

    def prepare(self, grant: Grant, namespace: str, exported: Iterable[Exported]) -> Delivery:
        """Groups a request's spans into one redacted piece for each trace."""
        delivery, now = Delivery(), now_ms()
        traces: defaultdict[tuple[str, str], list[Span]] = defaultdict(list)
        places, taken = [], []
        for count, given in enumerate(exported):
            if count == MAX_SPANS:
                raise TooLarge(f"the request has more than the limit of {MAX_SPANS:,} spans")
            try:
                if not conventions.has_valid_ids(given):
                    raise InvalidInput(conventions.ID_RULE)
                repo = destinations.stated(grant, namespace, given)
            except Refusal as refusal:
                delivery.refuse(refusal)
                continue
            places.append((repo, given.trace_id))
            taken.append(span := conventions.read(given))
            delivery.dropped += not conventions.is_about_agents(given, span)
            try:
                span.scope = (
                    "" if span.kind == "other" else destinations.example_scope(grant, namespace, given)
                )
            except Refusal as refusal:
                delivery.not_offered = str(refusal)
        # Where no span is around a model call, each instrumentation of it begins a trace of its own.
        for place, span in zip(places, assembly.without_repeats(taken), strict=True):
            traces[place].append(span)
            delivery.lacks_content |= conventions.lacks_content(span)
        if len({repo for repo, _ in traces}) > MAX_REPOS:
            raise TooLarge(f"the request names more than the limit of {MAX_REPOS} repos")
        due = now + round(self._settings.trace_settle_seconds * 1000)
        for (repo, trace_id), listed in traces.items():
            trace, data = _digest(f"{namespace}/{repo}/{trace_id}".lower().encode()), self._redacted(listed)
            delivery.agent_spans[trace] = of_agent = {span.id for span in listed if span.kind != "other"}
            delivery.named[trace] = destinations.known(repo, listed)
            facts = (any(map(spans.may_end, listed)), bool(of_agent), len(data) + ROW_BYTES, now, due)
            piece = Piece(trace, _digest(data), namespace, repo, trace_id, grant.token_id, "waiting", *facts)
            delivery.pieces.append((piece, data))
        return delivery

    def _redacted(self, listed: list[Span]) -> bytes:
        redaction = self._redactor.begin((data := spans.encode(listed)).decode())
        if not redaction.needed:
            return data
        for span in listed:
            span.session = span.session and redaction.identifier(span.session)
        return spans.encode([span.edited(redaction.value) for span in listed])

    async def stage(self, grant: Grant, namespace: str, delivery: Delivery) -> None:
        """Stores the pieces. It raises if no span can be taken; otherwise the delivery notes the refusals."""
        found = await self._authorised(grant, namespace, delivery)
        clean = [await self._without_purged_texts(grant, found, *each) for each in delivery.pieces]
        pieces = await self._reserve_room(grant, namespace, clean)
        if delivery.first_refusal and not delivery.pieces:
            self.counts["rejected"] += delivery.refusals.total()
            raise delivery.first_refusal

        def write(tx: Transaction) -> dict[str, bytes]:
            credentials.confirmed(tx, grant)
            for destination in found:
                destination.current(tx)
            outlines = trace_pieces.outlines(tx, [piece.trace for piece, _ in pieces if piece.is_of_agent])
            trace_pieces.add(tx, pieces)
            return outlines

        if pieces and (outlines := await self._catalog.write_frequent(write)):
            delivery.late = await in_thread(_count_late, delivery, outlines)
        taken = sum(len(delivery.agent_spans[piece.trace]) for piece, _ in pieces)
        self.counts.update(
            staged=taken - delivery.late,
            late=delivery.late,
            dropped=delivery.dropped,
            rejected=delivery.refusals.total(),
        )

    async def _authorised(self, grant: Grant, namespace: str, delivery: Delivery) -> list[Destination]:
        found = []
        stated = {piece.repo for piece, _ in delivery.pieces if not destinations.is_pattern(piece.repo)}
        with_runs = {name for names in delivery.named.values() for name in names}
        for repo in sorted(stated | with_runs):
            try:
                destination = await self._destinations.authorise(Address(grant, namespace, repo))
                ref = destination.repo.runs_ref if destination.repo else DEFAULT_HEAD
                if barred := grant.ref_denial(destination.repo, ref):
                    raise about_ref(ref, barred)
                if not destination.repo and repo in with_runs:
                    await self._claim(destination)
                found.append(destination)
            except Unavailable:
                raise
            except Refusal as refusal:
                lost = {
                    each.trace
                    for each, _ in delivery.pieces
                    if each.repo == repo or repo in delivery.named[each.trace]
                }
                delivery.refuse(refusal, sum(len(delivery.agent_spans[trace]) for trace in lost))
                delivery.pieces = [each for each in delivery.pieces if each[0].trace not in lost]
        return found

    async def _without_purged_texts(
        self, grant: Grant, found: Sequence[Destination], piece: Piece, data: bytes
    ) -> tuple[Piece, bytes]:
        # Until the agent's name is known, the start of the token's pattern stands for its repo.
        unnamed = Destination(Address(grant, piece.namespace, piece.repo.removesuffix("*")), None)
        for each in [each for each in found if destinations.covers(piece.repo, each.address.name)] or [
            unnamed
        ]:
            if finder := (await self._commit_point.screening.bans(each)).finder:
                data = await in_thread(_scrubbed, data, Scrubber(finder))
        return piece, data

    async def _claim(self, new: Destination) -> None:
        """Makes sure that a repo which does not exist yet will fit the quotas when its trace closes."""
        grant, namespace, _ = new.address
        if any(limit.max_repos is not None for limit in grant.limits):
            # The repo is made now, so that the token's other traces cannot take its place.
            await self._commit_point.submit(Change(new))
        else:
            await self._commit_point.admit(grant, namespace, writes=0, new_repos=1)

    async def _reserve_room(
        self, grant: Grant, namespace: str, pieces: Sequence[tuple[Piece, bytes]]
    ) -> Sequence[tuple[Piece, bytes]]:
        """Counts the pieces against the token's room, and returns those to keep. They must all fit."""
        key, limit = namespace.lower(), self._settings.max_staged_bytes
        if (used := self._used.get(key)) is None:
            counted = await self._catalog.read(lambda tx: trace_pieces.bytes_by_token(tx, namespace))
            used = self._used.setdefault(key, Counter(counted))
        fullest = max(used[grant.token_id], used.total() // TOKENS_THAT_FILL_A_NAMESPACE)
        if fullest > limit // 2:  # The ids of other traffic must not crowd out the agents' spans.
            pieces = [
                each for each in pieces if each[0].is_of_agent or (each[0].may_end and fullest < limit * 0.75)
            ]
        if (size := sum(piece.size for piece, _ in pieces)) > limit:
            raise TooLarge.over("what is kept of the request's spans", limit, "MAX_STAGED_BYTES")
        if size and fullest + size > limit:
            raise Unavailable(
                "too many spans are waiting for their traces to end (ARTIFACTS_MAX_STAGED_BYTES)",
                retry_after=RETRY_SECONDS,
            )
        used[grant.token_id] += size
        return pieces


def _scrubbed(data: bytes, scrubber: Scrubber) -> bytes:
    if not scrubber.finder.is_in(data):
        return data
    return spans.encode([span.edited(scrubber.value) for span in spans.decode(data)])


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _count_late(delivery: Delivery, outlines: dict[str, bytes]) -> int:
    return sum(
        len(delivery.agent_spans[trace] - {span.id for span in spans.decode(outline)})
        for trace, outline in outlines.items()
    )
