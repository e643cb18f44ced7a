from jaxfuse.cli import main

raise SystemExit(main())
