"""Which of git's object checks a pack may fail and still be accepted."""

# Old tools wrote these into real histories. They are misspelled names, dates, modes and submodule ids;
# everything that could harm a checkout (".git" entries, "..", duplicates, .gitmodules) stays an error.
HARMLESS = (
    "badDate",
    "badDateOverflow",
    "badEmail",
    "badFilemode",
    "badName",
    "badTagName",
    "badTimezone",
    "missingEmail",
    "missingNameBeforeEmail",
    "missingSpaceBeforeDate",
    "missingSpaceBeforeEmail",
    "missingTaggerEntry",
    "multipleAuthors",
    "nulInCommit",
    "nullSha1",
    "zeroPaddedDate",
    "zeroPaddedFilemode",
)
