"""The plugin's entry point."""

from rlcore import hookimpl

RLCORE_INTERFACE = 1


@hookimpl
def rlcore_codecs() -> dict[str, str]:
    return {"sets": "rlcore_sets.codec:SetCodec"}
