"""The one error that users are meant to see."""


class BertAttnError(Exception):
    """Something that the user can mend. The message names the cause and what to do about it.

    The command line prints it without a traceback.
    """
