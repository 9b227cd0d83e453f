from mpsd.cli.main import main

raise SystemExit(main())
