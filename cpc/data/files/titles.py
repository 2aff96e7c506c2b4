"""The words with which data sets title their columns and name their splits."""

import re

# Each role's column may have these titles, ignoring case and punctuation. Its own name comes first.
TITLES = {
    "file": "file filename filepath path fname name id idx index wav audio audiofile audiopath "
    "audiofilename slicefilename clip image img imageid imagename imagepath imageindex uttid",
    "label": "label labels class classes classname classlabel classid classindex category target "
    "tags labelname labeltext scenelabel eventlabel emotion sentiment intent genre breed species",
    "speaker": "speaker speakerid spk spkid subject subjectid clientid patient patientid "
    "participant participantid personid actor actorid userid",
    "group": "group groupid srcfile sourcefile fsid session sessionid videoid lesionid",
    "split": "split subset set partition usage datasplit",
    "fold": "fold kfold cvfold foldid",
    "start": "start starttime onset",
    "end": "end endtime offset stop",
    "text": "text sentence transcript transcription review question headline tweet utterance",
}
FACTS = ("label", "speaker", "group", "split", "fold", "text")  # An Item holds these roles.
ROLES = {title: role for role, titles in TITLES.items() for title in titles.split()}
SPLIT_WORDS = {
    **dict.fromkeys(["train", "training", "trainval"], "train"),
    **dict.fromkeys(["dev", "devel", "development", "val", "valid", "validation"], "dev"),
    **dict.fromkeys(["test", "testing", "eval", "evaluate", "evaluation", "holdout"], "test"),
}


def words_of(text: str) -> list[str]:
    """Split a name such as PublicTest or seg_train2 into its words, in lower case."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", text)]


def split_named_in(text: str) -> str | None:
    """Return the split that `text` mentions, as dev-clean does, or None unless there is one."""
    splits = {SPLIT_WORDS[word] for word in words_of(text) if word in SPLIT_WORDS}
    return splits.pop() if len(splits) == 1 else None


def plain_title(title: str) -> str:
    """Return `title` without case, spaces or punctuation, the form in which titles compare."""
    return re.sub(r"[\W_]+", "", title).casefold()


def role_of(title: str) -> str | None:
    """Return the role of a column. Any title that mentions a split or a fold has that role."""
    words = [word for word in words_of(title) if word != "is"]
    if len(words) == 1 and words[0] in SPLIT_WORDS:  # An example is is_valid.
        return "split"
    mentioned = next((word for word in words if word in ("split", "fold")), None)
    return ROLES.get(plain_title(title), mentioned)
