"""The networks and the files of a model. Only `bundle` can be imported without torch."""
