from mpsd.startup import main

raise SystemExit(main())
