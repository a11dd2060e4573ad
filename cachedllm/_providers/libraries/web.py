"""Web frameworks, and the ORMs that come with them."""

from cachedllm._providers.libraries._library import Library, Trait, Treatment

LIBRARIES = (
    Library(
        ("flask",),
        Trait.HOLDS_REQUEST | Trait.TRANSPARENT,
        types={"_AppCtxGlobals": Treatment.NAMESPACE},
    ),
    Library(("quart",), Trait.HOLDS_REQUEST),
    Library(("django",), Trait.HOLDS_REQUEST, types={"Options|ModelState": Treatment.IGNORED}),
    Library(("werkzeug",), streamed_bodies={"Response": "response"}),
    Library(
        ("starlette",),
        types={"State": Treatment.NAMESPACE},
        streamed_bodies={"StreamingResponse": "body_iterator"},
    ),
    Library(("streamlit",), Trait.TRANSPARENT, types={"DeltaGenerator": Treatment.IGNORED}),
    Library(
        ("sqlalchemy",), types={"InstanceState|ClassManager|MetaData|registry": Treatment.IGNORED}
    ),
)
