package engine

// An image's names say whom it belongs to, so each reply hands over a whole description first.
var (
	// ImageList is the reply of GET /images/json.
	ImageList    = NewReplySchema(ReplyField{"[]", Image, Owner})
	imageDetail  = NewReplySchema(ReplyField{"", Image, Owner})
	imageHistory = NewReplySchema(ReplyField{"[]", Image, Owner})
)

// ImageDescription holds the places within a row of a list, or an inspect reply, that concern
// those who share the image.
var ImageDescription = NewReplySchema(
	ReplyField{"RepoTags", Image, Whole},
	ReplyField{"RepoDigests", Image, Whole},
	ReplyField{"Parent", Image, ID},
	ReplyField{"ParentId", Image, ID},
	ReplyField{"Config.Image", Image, Mention},
	ReplyField{"ContainerConfig.Image", Image, Mention},
	ReplyField{"Container", Container, Private},
	ReplyField{"Identity", Image, Private},
	ReplyField{"Containers", Container, Whole},
	ReplyField{"SharedSize", Image, Whole},
	ReplyField{"Descriptor.annotations", Image, Whole},
	ReplyField{"Manifests.[].Descriptor.annotations", Image, Whole},
	ReplyField{"Manifests.[].ImageData.Containers.[]", Container, ID},
	ReplyField{"Manifests.[].ImageData.Identity", Image, Private},
)

// ImageStep holds those within a step of an image's history.
var ImageStep = NewReplySchema(ReplyField{"Id", Image, ID}, ReplyField{"Tags", Image, Whole})
