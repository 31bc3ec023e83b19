"""Searching for a session: the server draws its side of the holdout, and remembers what it was shown."""

import hmac

from artifacts_server.errors import InvalidInput
from artifacts_server.server.features.examples.recall.recall import Found
from artifacts_server.server.features.examples.recall.search import ExampleSearch
from artifacts_server.server.features.examples.sql import example_scopes
from artifacts_server.server.features.runs.queries import Tell
from artifacts_server.server.features.runs.sql import recalls
from artifacts_server.server.features.runs.sql.recalls import Asker, Memory, Recall
from artifacts_server.server.kernel.auth import credentials
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog import repos
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.redaction.redactor import Redactor
from artifacts_server.wire import name_rules
from artifacts_server.wire.examples import SearchExamples

SIFTED = 40
"""How many more examples are ranked for a search that leaves out the asker's own."""
WITHHELD = "This session is in the holdout, and so is shown no examples"


class SessionSearch:
    def __init__(self, catalog: Catalog, search: ExampleSearch, redactor: Redactor, secret: bytes) -> None:
        self._catalog, self._search, self._redactor, self._secret = catalog, search, redactor, secret

    async def search(
        self, grant: Grant, namespace: str, request: SearchExamples, tell: Tell
    ) -> list[Found] | None:
        """Finds the examples to show, or returns None for a session that the holdout has picked."""
        if request.repo is None and (request.session or request.others_only):
            raise InvalidInput("Invalid repo: session and others_only need the asker's repo", pointer="/repo")
        if request.repo is not None:
            name_rules.check_repo(request.repo, "/repo")
        if not (request.repo and request.session):
            return await self._found(grant, namespace, request)
        # Its runs will be stored under the redacted name.
        session, repo = self._redactor.begin(request.session).identifier(request.session), request.repo
        asker = Asker.named(namespace, repo, session)

        def drawn_side(tx: Transaction) -> Memory:
            with tx.unguarded():  # The repo's row changes with each of its runs.
                known = repos.by_name(tx, namespace, repo)
            credentials.confirmed(tx, grant).require("append", namespace, repo, known)
            return self._draw(asker, example_scopes.get(tx, namespace, request.scope).holdout)

        def side(tx: Transaction) -> Memory:
            drawn, earlier = drawn_side(tx), recalls.of_askers(tx, [asker]).get(asker)
            return earlier.memory if earlier else drawn

        def remember(tx: Transaction) -> Memory:
            return recalls.add(
                tx, asker, Recall(drawn_side(tx), [(each.repo_name, each.sha) for each, _ in found])
            )

        # A picked session searches too, since it counts only if it would have been shown something.
        found = await self._found(grant, namespace, request)
        memory = await (self._catalog.write_frequent(remember) if found else self._catalog.read(side))
        if memory == "withheld":
            tell(WITHHELD)
            return None
        return found

    async def _found(self, grant: Grant, namespace: str, request: SearchExamples) -> list[Found]:
        if not request.others_only:
            return await self._search.search(grant, namespace, request)
        found = await self._search.search(
            grant, namespace, request.model_copy(update={"k": request.k + SIFTED})
        )
        return [each for each in found if each.example.repo_name.lower() != str(request.repo).lower()][
            : request.k
        ]

    def _draw(self, asker: Asker, holdout: float) -> Memory:
        """Draws a side. Every node draws the same, and no client can tell a side from its name."""
        if not holdout:
            return "shown"
        digest = hmac.digest(self._secret, f"holdout {asker}".encode(), "sha256")
        return "withheld" if int.from_bytes(digest[:8]) < holdout * (1 << 64) else "drawn"
