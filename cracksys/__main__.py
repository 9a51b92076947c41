"""The entry point of `python -m cracksys`."""

from cracksys.cli import main

raise SystemExit(main())
