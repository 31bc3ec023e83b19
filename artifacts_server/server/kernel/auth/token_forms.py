"""Minting from a browser, which may send one form twice. Each form stands for one token."""

from artifacts_server.common.clock import now_ms
from artifacts_server.errors import Conflict
from artifacts_server.server.kernel.auth import credentials, tokens
from artifacts_server.server.kernel.auth.credentials import SigningKeys
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.auth.passes import Passes
from artifacts_server.server.kernel.auth.tokens import Draft, Minted
from artifacts_server.server.kernel.catalog import tokens as token_rows
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.wire.tokens import CreateToken

FORM_SECONDS = 86_400
_PURPOSE = "token form"


class TokenForms:
    def __init__(self, catalog: Catalog, keys: SigningKeys, passes: Passes) -> None:
        self._catalog, self._keys, self._passes = catalog, keys, passes

    async def blank(self, grant: Grant) -> str:
        """Makes a new form's id. It is signed, so that nobody can choose a token's id."""
        return (await self._passes.issue(grant, _PURPOSE, FORM_SECONDS, **Draft.new()._asdict())).text

    async def mint(self, grant: Grant, namespace: str, request: CreateToken, form: str) -> Minted:
        """Mints a form's token. The same request with the same form gives the same token again."""
        key = await self._keys.current()

        def write(tx: Transaction) -> Minted:
            minter, honoured = credentials.confirmed(tx, grant), self._passes.verify(tx, form, _PURPOSE)
            if not honoured or honoured[0].token_id != minter.token_id:
                raise Conflict("That form is out of date, so nothing was minted. Send it again")
            # The token's digest then tells whether every field is as it was.
            nonce = credentials.digest(
                f"{honoured[1]['nonce']} {namespace.lower()} {request.model_dump_json()}"
            )
            draft = Draft(honoured[1]["id"], nonce[:16].hex())
            if not (token := token_rows.get(tx, draft.id)):
                return tokens.mint_within(tx, minter, key, namespace, request, draft)
            again = tokens.with_secret(token, key, draft)
            if again.token != token or token.state(now_ms()) != "active":
                raise Conflict(
                    f"That form has already minted the token {token.id}. Send it again for another"
                )
            return again

        return await self._catalog.write(write)
