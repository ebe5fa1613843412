package engine

// An image's names say whom it belongs to, so each reply hands over a whole description first.
var (
	// ImageList is the reply of GET /images/json.
	ImageList    = NewShape(Spot{"[]", Image, Owner})
	imageDetail  = NewShape(Spot{"", Image, Owner})
	imageHistory = NewShape(Spot{"[]", Image, Owner})
)

// ImageDescription holds the places within a row of a list, or an inspect reply, that concern
// those who share the image.
var ImageDescription = NewShape(
	Spot{"RepoTags", Image, Whole},
	Spot{"RepoDigests", Image, Whole},
	Spot{"Parent", Image, ID},
	Spot{"ParentId", Image, ID},
	Spot{"Config.Image", Image, Mention},
	Spot{"ContainerConfig.Image", Image, Mention},
	Spot{"Container", Container, Private},
	Spot{"Identity", Image, Private},
	Spot{"Containers", Container, Whole},
	Spot{"SharedSize", Image, Whole},
	Spot{"Descriptor.annotations", Image, Whole},
	Spot{"Manifests.[].Descriptor.annotations", Image, Whole},
	Spot{"Manifests.[].ImageData.Containers.[]", Container, ID},
	Spot{"Manifests.[].ImageData.Identity", Image, Private},
)

// ImageStep holds those within a step of an image's history.
var ImageStep = NewShape(Spot{"Id", Image, ID}, Spot{"Tags", Image, Whole})
