from hsiscale.cli import main

raise SystemExit(main())
